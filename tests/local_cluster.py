"""A real Ray cluster of several nodes, all on this machine."""

import contextlib
import os
from unittest import mock

from elsewhere import is_offline
from support import wait_for

# A dead node is noticed within two seconds of its end, and not after Ray's usual half minute.
_SETTINGS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 400}


class LocalCluster:
    """Its head offers no CPUs, as on a cluster whose head only coordinates."""

    def __init__(self):
        if not is_offline():
            raise RuntimeError("Ray contacts outside addresses. Use `python tests/elsewhere.py`.")
        from ray.cluster_utils import Cluster

        head = {"num_cpus": 0, "node_name": "head", "include_dashboard": False}
        self._cluster = Cluster(True, head_node_args={**head, "_system_config": _SETTINGS})
        self.address, self.nodes = self._cluster.address, {}

    def add(self, name, cores=None, gpus=0, **environ):
        usual = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(usual)[:cores])
        try:
            with mock.patch.dict(os.environ, NODE=name, **environ):
                self.nodes[name] = self._cluster.add_node(node_name=name, num_gpus=gpus)
        finally:
            os.sched_setaffinity(0, usual)

    def kill(self, name):
        self._cluster.remove_node(self.nodes.pop(name), allow_graceful=False)

    @contextlib.contextmanager
    def also(self, *names, **options):
        for name in names:
            self.add(name, **options)
        try:
            yield
        finally:
            for name in set(names) & self.nodes.keys():
                self.kill(name)
            # On one machine, the next driver could attach to a node whose death is not known.
            wait_for(lambda: not set(names) & self._alive())

    def _alive(self):
        table = self._cluster.global_state.node_table()
        return {node["NodeName"] for node in table if node["Alive"]}

    def close(self):
        self._cluster.shutdown()
