"""What the data and SQL toolkits share: results, offered queries, charts and exports."""
