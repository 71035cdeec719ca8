"""A running task: from its context to a spec, and from its outcome to XCom, assets and callbacks."""
