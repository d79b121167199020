library_sources += files(
  'chain.c',
  'holding.c',
  'ledger.c',
  'record.c',
)
