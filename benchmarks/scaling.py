"""The cost of a round for 1 to 64 PUs with five users each: python benchmarks/scaling.py

All times are processor time, so they hold although the processes share a few cores.
"""

import psutil

import vbl_bs

SECONDS = 0.5  # of the CCU's time to measure, as the kernel counts it in steps of 10 ms


def processor_seconds(pids: list[int]) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def measure(algorithm: str, pus: int) -> str:
    frames = list(vbl_bs.Scenario(users=5 * pus, clusters=pus).frames(4))
    with vbl_bs.BaseStation(pus) as station:
        next(station.stream(frames[:1], algorithm=algorithm))
        ccu, workers = [station.ccu_pid], station.pu_pids
        ccu_start, pu_start = processor_seconds(ccu), processor_seconds(workers)
        done: list[vbl_bs.Estimate] = []
        while processor_seconds(ccu) - ccu_start < SECONDS:
            done += station.stream([frames[len(done) % 4]], algorithm=algorithm)
        rounds = sum(estimate.rounds for estimate in done)
        broker = 1e3 * (processor_seconds(ccu) - ccu_start) / rounds
        whole = 1e3 * (processor_seconds(workers) - pu_start) / rounds / pus
    compute = 1e3 * sum(pu.seconds for estimate in done for pu in estimate.pus) / rounds / pus
    each = rounds / len(done)
    cells = (
        f"{compute:.2f} | {whole:.2f} | {broker:.2f} | {each:.0f} | {each * (whole + broker):.0f}"
    )
    return f"| `{algorithm}` | {pus} | {cells} |"


if __name__ == "__main__":
    print("| algorithm | L | PU compute | PU in all | CCU | rounds | modelled frame |")
    print("|---|---|---|---|---|---|---|")
    for name in ("dvbl-plus", "dvbl"):
        for count in (1, 2, 4, 8, 16, 32, 64):
            print(measure(name, count), flush=True)
