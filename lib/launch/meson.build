library_sources += files(
  'cards.c',
  'cores.c',
  'draft.c',
  'exports.c',
  'gpus.c',
  'inherited.c',
  'plan.c',
  'policy.c',
  'python.c',
  'share.c',
  'summary.c',
)
