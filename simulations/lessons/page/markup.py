"""The HTML elements that a page's components share."""

from html import escape

import marimo as mo

BLUE, ORANGE = "#0072B2", "#D55E00"


def render_code(text: str) -> str:
    lines = escape(text.strip()).replace("\n", "<br>")
    return f'<pre style="white-space:pre-wrap; font-size:0.8rem; margin:0">{lines}</pre>'


def render_details(title: str, html: str, *, is_open: bool = False) -> mo.Html:
    summary = f'<summary style="cursor:pointer; color:{BLUE}">{escape(title)}</summary>'
    body = render_box(html, "#999999").text
    return mo.Html(f"<details{' open' * is_open}>{summary}{body}</details>")


def render_box(html: str, colour: str) -> mo.Html:
    style = f"border-left:4px solid {colour}; background:{colour}14; padding:0.5rem 1rem"
    return mo.Html(f'<div style="{style}">{html}</div>')
