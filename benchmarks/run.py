"""Run twinreg and its peers on the same data, and write the results into the manual."""

import json
from pathlib import Path
from typing import Any

import cyclopts

from benchmarks import page
from benchmarks.job import Job
from benchmarks.measure import all_jobs, measure

RESULTS = Path(__file__).parent.parent / "build" / "benchmark.json"


def compare(job: Job, slow: bool) -> list[dict[str, Any]]:
    """One row for each peer."""
    peers = [(i + 1, peer) for i, peer in enumerate(job.peers) if slow or not peer.slow]
    if not peers:
        return []
    ours, rows = measure(job.key, 0), []
    for i, peer in peers:
        theirs = measure(job.key, i)
        worth = job.work(ours.answer) / job.work(theirs.answer) if job.work else 1.0
        agree = job.agree(ours.answer, theirs.answer)
        row = {
            "job": job.title,
            "peer": peer.name,
            "ratio": worth * theirs.warm / ours.warm,
            "agree": None if agree is None else bool(agree),
            "ours": [ours.cold, ours.warm, ours.peak_mb],
            "theirs": [theirs.cold, theirs.warm, theirs.peak_mb],
        }
        print(page.table_row(row), f"goal: {job.target:g}", flush=True)
        rows.append(row)
    return rows


def main(*keys: str, slow: bool = False) -> None:
    """Run the jobs whose keys start with KEYS, or all of them.

    The page is written once every job has been run against every peer.

    Args:
        slow: include the peers that take minutes.
    """
    jobs = all_jobs()
    chosen = [job for key, job in jobs.items() if key.startswith(keys or "")]
    if not chosen:
        raise SystemExit(f"The jobs are: {', '.join(jobs)}")
    results = json.loads(RESULTS.read_text()) if keys and RESULTS.exists() else {}
    RESULTS.parent.mkdir(exist_ok=True)
    for job in chosen:
        results[job.key] = compare(job, slow)
        RESULTS.write_text(json.dumps(results))
    if all(len(results.get(key, ())) == len(job.peers) for key, job in jobs.items()):
        page.write([row for key in jobs for row in results[key]])
    if any(row["agree"] is False for job in chosen for row in results[job.key]):
        raise SystemExit("Some answers do not agree.")


if __name__ == "__main__":
    cyclopts.run(main)
