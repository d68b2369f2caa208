"""Rendering a page: one file that works offline, with the look that all pages share."""

import functools
import re
from typing import Any

import jinja2
from markupsafe import Markup


def render_page(template: str, package: str, **values: Any) -> str:
    """Fills in a template of `package`, which may extend `base.html`. Every value is escaped.

    In a template, `source(name)` is the text of a stylesheet or script that lies beside it, and `vega_runtime()` is the
    script that defines `vegaEmbed`. The page is ASCII, so it survives any encoding that a redirect gives it.
    """
    page = _environment(package).get_template(template).render(values)
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


@functools.cache
def _environment(package: str) -> jinja2.Environment:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name, ".") for name in (package, __package__)])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals["source"] = lambda name: Markup(loader.get_source(environment, name)[0])
    environment.globals["vega_runtime"] = _vega_runtime
    return environment


@functools.cache
def _vega_runtime() -> Markup:
    import altair
    import vl_convert

    version = ".".join(altair.SCHEMA_VERSION.split(".")[:2])
    bundle = vl_convert.javascript_bundle(vl_version=version)  # type: ignore[call-arg]
    # A script does not decode character references, so its strings get JavaScript's own escapes.
    return Markup(re.sub(r"[\x80-\uffff]|<(?=/?script|!--|img )", lambda match: f"\\u{ord(match[0]):04x}", bundle))
