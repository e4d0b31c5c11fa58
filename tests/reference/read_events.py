"""Prints what TensorBoard shows for a run folder, as its own reader and text plugin see it.

    read_events.py RUN

One JSON array a line, sorted by tag: [tag, step, number] for a scalar, and [tag, step, elements, text] for a text,
where `elements` names the HTML elements that a browser would build and `text` is what it would show.
"""

import json
import sys
from html.parser import HTMLParser

from tensorboard import plugin_util
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.util import tensor_util


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.elements: list[str] = []
        self.text = ""
        self.feed(html)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.elements.append(tag)

    def handle_data(self, data: str) -> None:
        self.text += data


def render(source: bytes) -> tuple[str, str]:
    """The text dashboard has a switch for Markdown; the page must be the same either way."""
    on, off = Page(plugin_util.markdown_to_safe_html(source)), Page(plugin_util.safe_html(source))
    if (on.elements, on.text) != (off.elements, off.text):
        sys.exit(f"Markdown changes {source!r}")
    return " ".join(on.elements), on.text


def main() -> None:
    events = plugin_event_accumulator.EventAccumulator(sys.argv[1], size_guidance={"tensors": 0}).Reload()
    for tag in sorted(events.Tags()["tensors"]):
        is_text = events.SummaryMetadata(tag).plugin_data.plugin_name == "text"
        for event in events.Tensors(tag):
            value = tensor_util.make_ndarray(event.tensor_proto).item()
            print(json.dumps([tag, event.step, *(render(value) if is_text else [value])]))


if __name__ == "__main__":
    main()
