"""A real MPI program with one slow rank."""

import os

import pytest
from support import HERE, JTRACE, Saved, jtrace, run

OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    # The same, for Open MPI 5.
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_btl": "self,vader",
}


@pytest.mark.parametrize(("library", "slow"), [("openmpi", 2), ("mpich", 1)])
def test_the_slow_rank_is_named_and_mpi_calls_are_timed(tmp_path, library, slow):
    run(f"mpicc.{library}", "-O2", "-g", HERE / "slow_rank.c", "-o", tmp_path / "solver")
    command = [JTRACE, "-q", "-o", "run.%r.jtrace", "--", "./solver", str(slow)]
    said = run(f"mpirun.{library}", "-n", "4", *command, cwd=tmp_path, env=os.environ | OPEN_MPI).stdout
    files = [tmp_path / f"run.{rank}.jtrace" for rank in range(4)]
    job = Saved(*files)

    finding = job.reports["findings"][0]
    assert finding["kind"] == "rank" and finding["text"].startswith(f"rank {slow} on ")
    assert "refine_mesh" in finding["text"]
    assert job.reports["rank_sum"][0]["rank"] == slow
    assert f"rank {slow} on " in jtrace("stats", *files).stdout
    calls = {"MPI_Init": 4, "MPI_Comm_rank": 4, "MPI_Barrier": 4, "MPI_Allreduce": 80, "MPI_Finalize": 4}
    assert job.totals("mpi_sum", "calls") == calls
    by_its_own_clock = sum(int(line.split()[1]) for line in said.splitlines())
    assert job.totals("mpi_sum")["MPI_Allreduce"] == pytest.approx(by_its_own_clock, rel=0.05)

    others = Saved(*(file for rank, file in enumerate(files) if rank != slow))
    assert others.reports["findings"][0]["kind"] == "mpi"
