import math
import re

import pytest

from sumpick.errors import UserError
from sumpick.validation import validate_range


@pytest.mark.parametrize(
    ("interval", "valid", "invalid", "constraint"),
    [
        ("[0, 1]", 1, 1.5, "in [0, 1]"),
        ("[0, 1)", 0, 1, "in [0, 1)"),
        ("(0, inf)", 1e-9, 0, "> 0"),
        ("[1, inf)", 1, 0, ">= 1"),
        ("[0, inf)", None, math.inf, "in [0, inf)"),
        ("[0, 1]", 0.5, math.nan, "in [0, 1]"),
    ],
)
def test_error_names_the_parameter_outside_the_interval(interval, valid, invalid, constraint):
    with pytest.raises(UserError, match=re.escape(f"`second` must be {constraint}, got {invalid}")):
        validate_range(interval, first=valid, second=invalid)
