title: Stored
sections:
  - recipes: cnndm
    rows: {lead-3: Lead-3, csss-lead: CSSS, csss-lead-tie: Oracle}
