# A job that keeps its own record, outside the agent's folder: job.sh LINES EXIT_CODE [COMMAND...]
# Each start has files of its own, so a second start of one attempt shows.
attempt=${PWD%/work}
record=$RECORDS/${attempt##*/}.$$
exec 2>/dev/null
note() { echo "$*" >>"$record.notes"; }

note "agent ${PWD%/attempts/*}"$'\n'"run $SKERRY_RUN_NAME"$'\n'"alive $EPOCHREALTIME"
# The kernel holds each lock until the last of this job's processes is gone.
for gpu in ${CUDA_VISIBLE_DEVICES//,/ }; do
  exec {lock}>>"$RECORDS/$gpu.lock"
  if flock --nonblock $lock; then note "gpu $gpu"; else note "clash $gpu"; fi
done

exec {silence}<> <(:) # To wait on, which costs less than a `sleep` for each line.
for ((number = 1; number <= $1; number++)); do
  printf -v line '%s %01000d' "$SKERRY_RUN_NAME" $number
  echo "$line" >>"$record.output"
  echo "$line"
  read -r -t 0.25 -u $silence
  note "alive $EPOCHREALTIME"
done
(($# > 2)) && exec "${@:3}"
note "exit $2"
exit "$2"
