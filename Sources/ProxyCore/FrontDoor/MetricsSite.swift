/// What `metricsListen` serves, to anyone.
public enum MetricsSite {
    public static func answer(_ request: WebRequest, metrics: () -> String) -> WebResponse {
        guard request.method == "GET" || request.method == "HEAD" else { return .wrongMethod }
        switch request.path {
        case "/metrics", "/metrics/", "/":
            let type = "application/openmetrics-text; version=1.0.0; charset=utf-8"
            return WebResponse(200, type: type, body: Array(metrics().utf8))
        case "/healthz": return .health
        default: return WebResponse(404, text: "The metrics are at /metrics.\n")
        }
    }
}
