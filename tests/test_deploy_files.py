"""The files in deploy/, under their own tools' checks."""

import json
import os

import pytest
import yaml
from programs import need

from harness import ROOT, binary
from harness.cluster import CHART, helm, render, run

DEPLOY = ROOT / "deploy"
EVERYTHING = {
    "ingress.enabled": "true",
    "ingress.className": "nginx",
    "ingress.host": "residuum.example",
    "ingress.tlsSecret": "certificate",
    "monitoring.enabled": "true",
    "monitoring.labels.release": "prometheus",
    "runtimeClassName": "nvidia",
    "imagePullSecrets[0].name": "registry",
    "env.RESIDUUM_MAX_SESSIONS": 64,
}


def pod(objects):
    return objects["StatefulSet", "residuum"]["spec"]["template"]["spec"]


@pytest.mark.parametrize("values", [{}, EVERYTHING, {"device": "cpu", "bindAddress": "[::]"}])
def test_the_chart_fits_the_kubernetes_schemas(values, tmp_path):
    need("helm", "kubernetes-validate")
    helm("lint", "--strict", values=values)
    objects = render(values, release="a.release-name-that-is-as-long-as-helm-allows-them-be")
    built_in = [o for o in objects.values() if "monitoring.coreos.com" not in o["apiVersion"]]
    assert all(len(name) <= 63 for _, name in objects)
    (tmp_path / "chart.yaml").write_text(yaml.safe_dump_all(built_in))
    run("kubernetes-validate", "--strict", tmp_path / "chart.yaml")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"keys.secret": ""}, "set keys.secret"),
        ({"image.repository": ""}, "set image.repository"),
        (EVERYTHING | {"ingress.tlsSecret": ""}, "without TLS"),
        ({"device": "auto"}, "cuda or cpu"),
    ],
)
def test_an_unsafe_or_incomplete_release_is_refused(values, message):
    need("helm")
    with pytest.raises(RuntimeError, match=message):
        render(values)


@pytest.mark.parametrize(("device", "gpus"), [("cuda", 1), ("cpu", None)])
def test_a_pod_has_one_gpu_and_time_to_drain(device, gpus):
    need("helm")
    spec = pod(render({"device": device, "drainSeconds": 600}))
    (container,) = spec["containers"]
    assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus
    assert {"name": "RESIDUUM_DRAIN_TIMEOUT", "value": "600"} in container["env"]
    assert spec["terminationGracePeriodSeconds"] > 600


def test_every_setting_is_a_flag_and_a_variable():
    text = run(binary(), "serve", "--help")
    flags = text.split("\n      --")[1:]
    assert len(flags) > 20
    assert [flag.split()[0] for flag in flags if "[env: RESIDUUM_" not in flag] == []


@pytest.mark.parametrize("profile", ["gpu", "cpu"])
def test_compose_needs_a_key_and_publishes_on_loopback(profile):
    need("docker-compose")
    command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "--profile", profile, "config"]
    with pytest.raises(RuntimeError, match="RESIDUUM_API_KEYS"):
        run(*command, env=os.environ | {"RESIDUUM_API_KEYS": ""})
    text = run(*command, "--format=json", env=os.environ | {"RESIDUUM_API_KEYS": "key"})
    (service,) = json.loads(text)["services"].values()
    assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
    assert service["read_only"]


def test_the_dockerfile_passes_hadolint():
    need("hadolint")
    run("hadolint", DEPLOY / "Dockerfile")


def test_the_alerts_fire_when_they_should(tmp_path):
    need("promtool")
    rules = CHART / "files/alerts.yaml"
    cases = {
        "ResiduumReplicaDown": {'up{job="residuum-replicas"}': "0x30"},
        "ResiduumDeviceLost": {"residuum_device_healthy": "1x15 0x15"},
        "ResiduumInternalErrors": {'residuum_calls_total{outcome="internal"}': "0x15 1x15"},
        "ResiduumCallsQueueing": {"residuum_calls_waiting": "3x30"},
        "ResiduumMemoryNearlyFull": {
            "residuum_memory_used_bytes": "95x30",
            "residuum_memory_limit_bytes": "100x30",
        },
    }
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": text} for name, text in series.items()],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "2m", "exp_samples": []},
                {
                    "expr": firing,
                    "eval_time": "20m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
                },
            ],
        }
        for alert, series in cases.items()
    ]
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": [str(rules)], "tests": tests}))
    run("promtool", "test", "rules", tmp_path / "test.json")
