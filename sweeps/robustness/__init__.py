"""How the frozen choice does on rows unlike the sweep's. Nothing here chooses anything."""
