"""Figures as files."""

import io
import re
import warnings
from xml.etree import ElementTree

from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from bayesreg.plots._style import styled

_SVG, _LINK = "http://www.w3.org/2000/svg", "{http://www.w3.org/1999/xlink}href"
_LONG_DECIMALS = re.compile(r"(\d\d\.\d|\.\d\d)\d+(?![\de])")


def as_png(figure: Figure) -> bytes:
    """Return a PNG that is fine enough to print."""
    buffer = io.BytesIO()
    with styled():
        figure.savefig(buffer, format="png", dpi=200)
    return buffer.getvalue()


def as_svg(figure: Figure) -> bytes:
    """Return an SVG, the same each time, in which text stays text."""
    buffer = io.BytesIO()
    with styled(), warnings.catch_warnings():
        # The reader's own fonts draw the text.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        blank = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        # savefig would draw the figure twice. The dpi is that of any dense cloud of points.
        figure.set_dpi(160)
        _spare_the_layout(figure)
        FigureCanvasSVG(figure).print_svg(buffer, metadata=blank)
    return buffer.getvalue()


def _spare_the_layout(figure: Figure) -> None:
    """Stop Matplotlib from measuring every tick again for spines and for labels that are empty."""
    for ax in figure.axes:
        for spine in ax.spines.values():
            spine.set_in_layout(False)
        for axis in ax.xaxis, ax.yaxis:
            if not axis.get_label_text():
                axis.set_label_coords(0.5, 0.5)


def compact(svg: bytes) -> bytes:
    """Return the same picture for a browser, in about half the bytes."""
    root = ElementTree.fromstring(svg)
    styles: dict[str, str] = {}
    _shrink(root, styles)
    rules = "".join(f".{name}{{{style}}}" for style, name in styles.items())
    ElementTree.SubElement(root, "style").text = rules
    root.set("xmlns", _SVG)
    return ElementTree.tostring(root, encoding="utf-8")


def _shrink(node: ElementTree.Element, styles: dict[str, str]) -> None:
    """Share styles as classes, round coordinates, and dissolve the groups that do nothing."""
    node.tag, node.tail, attributes = node.tag.removeprefix(f"{{{_SVG}}}"), None, node.attrib
    if node.text and node.text.isspace():
        node.text = None
    if node.tag == "g":
        attributes.pop("id", None)
    if attributes.get("transform", "").startswith("rotate(-0 "):
        del attributes["transform"]
    if _LINK in attributes:
        attributes["href"] = attributes.pop(_LINK)
    if "style" in attributes:
        attributes["class"] = styles.setdefault(attributes.pop("style"), f"s{len(styles)}")
    for name in attributes.keys() & {"d", "x", "y"}:
        rounded = _LONG_DECIMALS.sub(r"\1", attributes[name])
        attributes[name] = re.sub(r"\s*([A-Za-z])\s*", r"\1", rounded)
    children = []
    for child in node:
        _shrink(child, styles)
        children += list(child) if child.tag == "g" and not child.attrib else [child]
    node[:] = children
