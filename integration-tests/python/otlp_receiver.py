"""Receives traces through the OpenTelemetry project's own OTLP service and messages, and prints a JSON line a span.

Arguments: the port for gRPC, and the port for HTTP.
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import grpc  # type: ignore
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

printing = threading.Lock()


def attributes(holder: Any) -> dict[str, Any]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


def print_spans(request: Any) -> None:
    for process in request.resource_spans:
        for span in (span for scope in process.scope_spans for span in scope.spans):
            line = {
                "name": span.name,
                "trace": span.trace_id.hex(),
                "id": span.span_id.hex(),
                "parent": span.parent_span_id.hex(),
                "error": span.status.message,
                "attributes": attributes(span),
                "resource": attributes(process.resource),
                "whole": str(span),
            }
            with printing:
                print(json.dumps(line), flush=True)


class OverGrpc(service.TraceServiceServicer):
    def Export(self, request: Any, context: Any) -> Any:
        print_spans(request)
        return messages.ExportTraceServiceResponse()


class OverHttp(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_otlp = self.path == "/v1/traces" and self.headers["Content-Type"] == "application/x-protobuf"
        if is_otlp:
            print_spans(messages.ExportTraceServiceRequest.FromString(body))
        self.send_response(200 if is_otlp else 400)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def main() -> None:
    server = grpc.server(ThreadPoolExecutor(2))
    service.add_TraceServiceServicer_to_server(OverGrpc(), server)
    server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    server.start()
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), OverHttp).serve_forever()


if __name__ == "__main__":
    main()
