"""Well-known market episodes, each from the last close before it to its low or its end."""

from datetime import date
from typing import NamedTuple


class Episode(NamedTuple):
    """A named period of history."""

    title: str
    start: date
    end: date


EPISODES = {
    "black_monday_1987": Episode("Black Monday, 1987", date(1987, 10, 16), date(1987, 10, 19)),
    "russia_1998": Episode("Russian default, 1998", date(1998, 7, 17), date(1998, 8, 31)),
    "dot_com_2000": Episode("Dot-com bust, 2000 to 2002", date(2000, 3, 24), date(2002, 10, 9)),
    "september_2001": Episode("September 11, 2001", date(2001, 9, 10), date(2001, 9, 21)),
    "financial_crisis_2007": Episode(
        "Financial crisis, 2007 to 2009", date(2007, 10, 9), date(2009, 3, 9)
    ),
    "lehman_2008": Episode("Lehman's failure, 2008", date(2008, 9, 12), date(2008, 10, 10)),
    "us_downgrade_2011": Episode("US downgrade, 2011", date(2011, 7, 22), date(2011, 8, 8)),
    "taper_tantrum_2013": Episode("Taper tantrum, 2013", date(2013, 5, 21), date(2013, 6, 24)),
    "china_2015": Episode("China's devaluation, 2015", date(2015, 8, 10), date(2015, 8, 25)),
    "brexit_2016": Episode("Brexit vote, 2016", date(2016, 6, 23), date(2016, 6, 27)),
    "volatility_2018": Episode("Volatility spike, 2018", date(2018, 1, 26), date(2018, 2, 8)),
    "covid_2020": Episode("Covid crash, 2020", date(2020, 2, 19), date(2020, 3, 23)),
    "rate_rises_2022": Episode("Rate rises, 2022", date(2022, 1, 3), date(2022, 10, 12)),
    "tariffs_2025": Episode("US tariffs, 2025", date(2025, 4, 2), date(2025, 4, 8)),
}
