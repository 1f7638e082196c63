"""Each rule is quiet for a healthy node, and fires for its own fault."""

import json
import subprocess

import pytest
import yaml

from tests.deploy.dockerfile import DEPLOY
from tests.harness.daemon import program

pytestmark = pytest.mark.slow
RULES = DEPLOY / "prometheus/alerts.yaml"
# By alert: a series, and its values when all is well and when it is not.
SERIES = {
    "BastionDown": ("up{", "1x40", "0x40"),
    "BastionNotReady": ("bastion_ready{", "1x40", "0x40"),
    "BastionDatabaseAway": ("bastion_database_up{", "1x40", "0x40"),
    "BastionSealingLate": ("bastion_seal_age_seconds{", "1x40", "60x40"),
    "BastionWorkerDown": ("bastion_worker_up{", "1x40", "0x40"),
    "BastionDiskLow": ("bastion_disk_free_bytes{", "9000000000x40", "1000000000x40"),
    "BastionDiskShort": ("bastion_disk_short{", "0x40", "1x40"),
    "BastionSessionLimit": ('bastion_session_limits_total{limit="disk-filling",', "3x40", "0+1x40"),
    "BastionUploadsLate": ("bastion_upload_backlog_seconds{", "5x40", "0+30x40"),
    "BastionConnectorMissing": ('bastion_connector_links{connector="office",', "2x40", "0x40"),
    "BastionOverloaded": ('bastion_loop_lag_seconds_bucket{le="0.02",', "0+120x40", "0+60x40"),
}
STEADY = [(f'bastion_loop_lag_seconds_bucket{{le="{bound}",', "0+120x40") for bound in ("0.5", "+Inf")]


def case(fault):
    given = [(start, bad if name == fault else good) for name, (start, good, bad) in SERIES.items()] + STEADY
    firing = [{"labels": f'{{alertname="{fault}"}}', "value": 1}] if fault else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "30s",
        "input_series": [{"series": start + 'job="bastion",instance="a"}', "values": each} for start, each in given],
        "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": firing}],
    }


def test_each_rule_fires_for_its_fault_alone(tmp_path):
    names = [rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]]
    assert set(names) == set(SERIES)
    (tmp_path / "tests").write_text(json.dumps({"rule_files": [str(RULES)], "tests": list(map(case, [None, *names]))}))
    for words in (["check", "rules", RULES], ["test", "rules", tmp_path / "tests"]):
        done = subprocess.run([program("promtool"), *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
