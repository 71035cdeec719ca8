"""What users write: the config objects, pod settings and meta.cosmos. Pure."""
