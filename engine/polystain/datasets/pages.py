"""The HTML pages that `prepare` and `evaluate` write."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def render(package: str, template: str, **values: object) -> str:
    """Fill a template of `package`. Case names are users' text, so everything is escaped."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("polystain.datasets")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template(template).render(values)
