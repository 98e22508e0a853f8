"""What a profile needs in order to save and display itself.

Views stand above records, so a record can't import them. The package's entry supplies them instead, and Python runs
that before any module within it, so they are there for every profile, however it was made.
"""

from collections.abc import Callable
from typing import Any, Protocol


class Presentation(Protocol):
    def save(self, path: str) -> None: ...

    def notebook_html(self) -> str: ...


of_profile: Callable[[Any], Presentation]
