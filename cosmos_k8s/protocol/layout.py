"""Where things are inside a pod. The pod builder and the code that runs in the pod both read these."""

import os

# Set only to run the runtime outside a pod.
ROOT = os.environ.get("COSMOS_K8S_ROOT", "/cosmos")

# Read-only mounts. The collector gets only the first.
PAYLOAD_DIR = f"{ROOT}/payload"
SECRET_DIR = f"{ROOT}/secret"
CACHE_DIR = f"{ROOT}/cache"

# In memory, so that credentials never touch the node's disk.
PRIVATE_DIR = f"{ROOT}/private"
PROFILE_DIR = f"{PRIVATE_DIR}/profile"
# The request of a pod that was given no Secret for it. An empty one means that none will come.
REQUEST_FILE = f"{PRIVATE_DIR}/request"

# Shared by the runner and the collector. It starts empty, so nothing in the image can pass for a result.
WORK_DIR = f"{ROOT}/work"
JOURNAL = f"{WORK_DIR}/journal"
PARSE_CACHE = f"{WORK_DIR}/target/partial_parse.msgpack"
CACHE_TAKEN = f"{WORK_DIR}/cache-taken"

# In a warm pod.
SOCKET = f"{WORK_DIR}/socket"
JOBS_DIR = f"{WORK_DIR}/jobs"
UID_FILE = f"{PAYLOAD_DIR}/uid"
# What the client says on standard error, beside the results.
READY, HEARTBEAT, LOG_SIZE = b"ready", b"alive", b"log-size "
HEARTBEAT_SECONDS = 5
# The last word of a client's answer, on standard output.
ANSWERED = "answered"

# Files under SECRET_DIR and CACHE_DIR. A blob too large for one Secret comes in numbered parts.
REQUEST_PART = "cosmos-request."
CACHE_PART = "cosmos-cache."
SCRUB_FILE = "cosmos-scrub.json"
SECRET_PREFIX = "DBT_ENV_SECRET_"

START_BY_FILE = f"{PAYLOAD_DIR}/start-by"

# The runner's last line. It spares the operator the second that the kubelet takes to close a finished log.
LAST_LINE = "cosmos-k8s: end of dbt's log"
