"""The wall times as a bar chart. docs/performance.svg is a copy of it."""

WAYS = {
    "floor": ("Airflow's floor", "#98a2b3"),
    "warm": ("Warm pods", "#2f6fed"),
    "cosmos_watcher": ("Cosmos watcher, tuned", "#e59a1c"),
    "pod": ("A pod for each model", "#2f6fed"),
    "cosmos_tuned": ("Cosmos pods, tuned", "#e59a1c"),
    "cosmos_default": ("Cosmos pods, defaults", "#e59a1c"),
}
WORKLOADS = {"s": "S: 30 models", "l": "L: 100 of 1,000 models"}


def draw(medians):
    longest, y, parts = max(each["wall_s"] for each in medians.values()), 0, []
    for workload, title in WORKLOADS.items():
        parts.append(f'<text x="12" y="{(y := y + 30)}" font-weight="bold">{title}</text>')
        for way, (label, colour) in WAYS.items():
            if seconds := medians.get(f"{way}_{workload}", {}).get("wall_s"):
                width, y = round(400 * seconds / longest), y + 22
                parts.append(f'<text x="12" y="{y}">{label}</text>')
                parts.append(f'<rect x="180" y="{y - 12}" width="{width}" height="15" fill="{colour}"/>')
                parts.append(f'<text x="{186 + width}" y="{y}">{seconds:.0f} s</text>')
    style = 'font-family="sans-serif" font-size="13" fill="#1c2330"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 16}" {style}>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
