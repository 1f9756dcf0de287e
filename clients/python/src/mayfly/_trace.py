"""The caller's W3C trace context."""

from functools import cache
from importlib import import_module
import os
import re
from typing import Any

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


@cache
def _propagator() -> Any:
    try:
        return import_module("opentelemetry.trace.propagation.tracecontext").TraceContextTextMapPropagator()
    except ImportError:
        return None


def trace_headers() -> dict[str, str]:
    """Returns the context of OpenTelemetry's current span, or else that of TRACEPARENT and TRACESTATE."""
    headers: dict[str, str] = {}
    if propagator := _propagator():
        propagator.inject(headers)
    if not headers and _TRACEPARENT.fullmatch(parent := os.environ.get("TRACEPARENT", "").strip()):
        headers["traceparent"] = parent
        if (state := os.environ.get("TRACESTATE", "").strip()) and state.isascii() and state.isprintable():
            headers["tracestate"] = state
    return headers
