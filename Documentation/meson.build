foreach example : ['checkpoint', 'first-steps', 'load-shard', 'this-rank']
  executable(example, 'examples' / example + '.c', dependencies: cumoor)
endforeach

scdoc = find_program('scdoc', required: get_option('man'))
if scdoc.found()
  custom_target('cumoor.1',
    input: 'cumoor.1.scd',
    output: 'cumoor.1',
    command: [scdoc],
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
endif
