"""The daemon's metrics, read by Prometheus's own strict parser."""

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness.app import App


def metric(app: App, name: str, **labels: str) -> float:
    """The value of the one sample with that name, less `rtproxy_`, and those labels."""
    (value,) = metric_by(app, name, "server", **labels).values()
    return value


def metric_by(app: App, name: str, label: str, **labels: str) -> dict[str, float]:
    """The samples with that name and those labels, by the value of another label."""
    return {
        sample.labels.get(label, ""): sample.value
        for family in text_string_to_metric_families(app.ok("metrics")["text"])  # type: ignore[no-untyped-call]
        for sample in family.samples
        if sample.name == f"rtproxy_{name}" and labels.items() <= sample.labels.items()
    }


def counts(app: App, name: str, label: str, **labels: str) -> dict[str, float]:
    """Like `metric_by`, without the zeros."""
    return {key: value for key, value in metric_by(app, name, label, **labels).items() if value}
