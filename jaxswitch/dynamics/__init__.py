"""What a fitted model says about periods to come. Arrays only: inputs have their lanes last, results first."""
