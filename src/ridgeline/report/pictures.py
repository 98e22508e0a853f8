"""A chart on its own, as SVG or PNG."""

import vl_convert

from ridgeline.report.views import Picture


def render(picture: Picture, suffix: str) -> bytes:
    spec, title, subtitle = picture
    alone = spec | {"padding": 16} | ({"width": 760, "height": spec["height"] + 50} if "height" in spec else {})
    alone |= {"title": {"text": title, "subtitle": subtitle, "anchor": "start"}, "config": {"view": {"stroke": None}}}
    return (
        vl_convert.vegalite_to_png(alone, scale=2) if suffix == ".png" else vl_convert.vegalite_to_svg(alone).encode()
    )
