"""Starting, resuming and stopping runs: the part of Ponder that holds their leases."""
