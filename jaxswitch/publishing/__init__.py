"""Results for papers and for colleagues: tables side by side, and a report in one page."""
