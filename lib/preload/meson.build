preload_sources = files(
  'captures.c',
  'cards.c',
  'contexts.c',
  'copy.c',
  'count/arrays.c',
  'count/caches.c',
  'count/claim.c',
  'count/graphs.c',
  'count/linear.c',
  'count/mapped.c',
  'count/ordered.c',
  'count/pinned.c',
  'dlsym.c',
  'driver.c',
  'hooks.c',
  'layer.c',
  'limit.c',
  'pool/attributes.c',
  'pool/ipc_open.c',
  'pool/ipc_serve.c',
  'pool/pooled.c',
  'pool/view.c',
  'records.c',
  'symbols.c',
)

# A hook cannot begin with a landing pad, and UCX's patch jumps back into the middle of it.
preload_args = cc.get_supported_arguments('-fcf-protection=none', '-mbranch-protection=none')
