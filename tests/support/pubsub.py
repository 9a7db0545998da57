"""One Pub/Sub subscription on loopback, for Google's real client: Pull and Acknowledge over gRPC."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.empty_pb2 import Empty
from google.pubsub_v1.types import AcknowledgeRequest, PullRequest, PullResponse


class Subscription:
    name = "projects/p/subscriptions/uploads"

    def __init__(self):
        self.pulls = 0
        self.acknowledged = []
        self._waiting = []
        self._ids = itertools.count(1)
        self._changed = threading.Condition()
        methods = {
            "Pull": grpc.unary_unary_rpc_method_handler(
                self._pull, PullRequest.deserialize, PullResponse.serialize
            ),
            "Acknowledge": grpc.unary_unary_rpc_method_handler(
                self._acknowledge, AcknowledgeRequest.deserialize, Empty.SerializeToString
            ),
        }
        handler = grpc.method_handlers_generic_handler("google.pubsub.v1.Subscriber", methods)
        self._server = grpc.server(ThreadPoolExecutor(4), [handler])
        self.env = {"PUBSUB_EMULATOR_HOST": f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"}

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def notify(self):
        with self._changed:
            self._waiting.append(str(next(self._ids)))
            self._changed.notify_all()

    def _pull(self, request, call):
        """Like the real one, it may come back empty long before its deadline."""
        if request.subscription != self.name:
            call.abort(grpc.StatusCode.NOT_FOUND, "Resource not found")
        with self._changed:
            self.pulls += 1
            self._changed.wait_for(lambda: self._waiting, timeout=2)
            return PullResponse(received_messages=[{"ack_id": ack_id} for ack_id in self._waiting])

    def _acknowledge(self, request, _call):
        with self._changed:
            self.acknowledged += request.ack_ids
            self._waiting = [ack_id for ack_id in self._waiting if ack_id not in request.ack_ids]
        return Empty()
