"""What the pod and warm backends share: manifests, the cluster's client, and what a pod's status means."""
