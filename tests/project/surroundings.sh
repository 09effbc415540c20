# What the docs' blocks expect of a machine.

export AFL_NO_UI=1 AFL_SKIP_CPUFREQ=1 AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES=1 AFL_NO_AFFINITY=1

# Stands in for Slurm: runs the tasks of `--array=1-N --wrap COMMAND` here, one after the other.
sbatch() {
  local tasks=1 task
  [[ $* =~ --array=1-([0-9]+) ]] && tasks=${BASH_REMATCH[1]}
  for task in $(seq "$tasks"); do
    SLURM_ARRAY_TASK_ID=$task SLURM_CPUS_ON_NODE=1 sh -c "${*: -1}" >&2 || return
  done
  echo 1
}
