"""A run's report, as text, as a file, and in a notebook."""

import html
import os
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Report:
    """What limited a run; see `Runtime.report`."""

    findings: list[str]
    """A few sentences, the weightiest first."""

    page: str = field(repr=False)
    """A whole HTML page, with the timeline."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page to a file."""
        Path(path).write_text(self.page, encoding="utf-8")

    def __str__(self) -> str:
        return "\n".join(self.findings)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        return (
            f'<iframe title="neardag report" sandbox="allow-scripts" srcdoc="{html.escape(self.page)}"'
            ' style="width: 100%; height: 45em; border: 0; resize: vertical"></iframe>'
        )
