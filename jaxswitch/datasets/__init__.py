"""Real series that ship with the package, each with its source."""

from pathlib import Path
from typing import TYPE_CHECKING

from jaxswitch.errors import one_of

if TYPE_CHECKING:
    import pandas as pd

SOURCES = {
    "discoveries": "Great inventions and discoveries a year, 1860-1959: World Almanac (1975), via R.",
    "ethanol": "Engine runs on ethanol: Brinkman (1981), via R's lattice.",
    "fedfunds": "Federal funds rate, output gap and inflation, 1954-2010: US government series, via statsmodels.",
    "filardo": "US industrial production and leading index, 1948-1991: Filardo (1994), via statsmodels.",
    "hamilton_gnp": "US real GNP growth and recessions, 1951-1984: US BEA and NBER; Hamilton (1989), via statsmodels.",
    "iip_us": "US industrial production growth, 1961-1998: Federal Reserve; Hansen (1999), via tsDyn.",
    "lynx": "Canadian lynx trappings, 1821-1934: Elton and Nicholson (1942), via R.",
    "nile": "Flow of the Nile at Aswan, 1871-1970: Cobb (1978), via R.",
    "nino12_sst": "Niño 1+2 sea surface temperature, 1950-2010: US NOAA, via statsmodels.",
    "real_interest": "US ex-post real interest rate, 1961-1986: Garcia and Perron (1996), via strucchange.",
    "sunspots": "Yearly sunspot numbers, 1700-1988: WDC-SILSO, Royal Observatory of Belgium, via R.",
    "us_unemployment": "US unemployment of adult men, 1956-1999: US BLS; Caner and Hansen (2001), via tsDyn.",
}


def path(name: str) -> Path:
    """Return the path of a bundled dataset's CSV file."""
    return Path(__file__).with_name(f"{one_of('The dataset', name, list(SOURCES))}.csv")


def load(name: str) -> "pd.DataFrame":
    """Load a bundled dataset, indexed by date where it has dates.

    Args:
        name: A key of `SOURCES`, such as "hamilton_gnp", in any letter case. `SOURCES` describes and credits each one.

    Returns:
        A new data frame, as `read` gives it.

    Raises:
        InputError: If no dataset has this name. The message lists those that exist.
    """
    from jaxswitch.data.files import read  # imported here so that listing the datasets does not load pandas

    return read(path(name))
