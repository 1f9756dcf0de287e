from collections.abc import Callable
import unittest

from mayfly import Limits
from mayfly._compose import Container, Healthcheck, from_compose, interpolated


def read(**service: object) -> Container:
    return from_compose({"services": {"default": {"image": "i"} | service}}, {"HOST": "h"})


class Compose(unittest.TestCase):
    def test_a_service_becomes_a_container(self) -> None:
        got = read(
            entrypoint="sh -c", command=["serve 80"], working_dir="/app", user=1000, network_mode="none", init=True,
            environment=["A=b=c", "EMPTY=", "HOST", "UNSET"], mem_limit="1.5gb",
            deploy={"resources": {"limits": {"cpus": "0.5"}}},
            healthcheck={"test": ["CMD", "probe"], "interval": "1m30s", "retries": 2, "timeout": "500ms"},
        )
        self.assertEqual(got, Container(
            "i", "1000", "/app", {"A": "b=c", "EMPTY": "", "HOST": "h"}, Limits(memory_mb=1536, cpus=0.5),
            ["sh", "-c", "serve 80"], Healthcheck(["probe"], 0.5, 180), egress=(),
        ))
        plain = read(environment={"ON": True, "N": 1}, mem_limit=1 << 28)
        self.assertEqual((plain.user, plain.egress, plain.env), ("root", None, {"ON": "true", "N": "1"}))
        self.assertEqual(plain.limits, Limits(memory_mb=256))

    def test_what_a_sandbox_cannot_do_is_named(self) -> None:
        gpu = {"resources": {"reservations": {"devices": ["gpu"]}}}
        calls: dict[str, Callable[[], object]] = {
            "privileged, volumes": lambda: read(volumes=[".:/src"], privileged=True),
            "cap_drop": lambda: read(cap_drop=["ALL"]),
            "reservations.devices": lambda: read(deploy=gpu),
            "'host'": lambda: read(network_mode="host"),
            "no image": lambda: read(image=None, build="."),
            "not a size": lambda: read(mem_limit="lots"),
            "not a duration": lambda: read(healthcheck={"test": "true", "interval": 5}),
            "has a, b": lambda: from_compose({"services": {"a": {}, "b": {}}}, {}),
            "has none": lambda: from_compose(None, {}),
            "X is not set: say": lambda: interpolated("${X:?say}", {}),
            "cannot read": lambda: interpolated("${X:-${Y}}", {}),
        }
        for cause, call in calls.items():
            with self.subTest(cause), self.assertRaisesRegex(ValueError, cause):
                call()

    def test_variables_are_replaced_once(self) -> None:
        got = interpolated({"k": ["$A ${A} $$A ${E:-d} ${E-d} ${U-d} $U.", 1]}, {"A": "$E", "E": ""})
        self.assertEqual(got, {"k": ["$E $E $A d  d .", 1]})
