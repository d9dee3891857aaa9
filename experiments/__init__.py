"""Paper tables, sweeps, analyses, the report, benchmarks and the sample corpus."""
