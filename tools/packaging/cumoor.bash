# shellcheck shell=bash
# SPDX-License-Identifier: MIT
# Completion for cumoor(1). Commands and options come from the tool's own --help.

# _cumoor_commands HELP
_cumoor_commands() {
	[[ $1 != *"COMMAND [OPTIONS]"$'\n'* ]] || sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p' <<<"$1"
}

# _cumoor_options HELP: a line for each option, with the name of its value, or with each choice.
_cumoor_options() {
	echo --help
	sed -nE 's/^  (-.), (--[a-z-]+)( [A-Z]+)?.*/\1\3\n\2\3/p
		s/^  (--[a-z-]+( [A-Za-z]+)?)(  .*|$)/\1/p' <<<"$1"
	grep -oE -- '--[a-z][a-z-]*' <<<"${1%%$'\n'Example*}"
}

# _cumoor_values OPTIONS OPTION: nothing if it takes no value.
_cumoor_values() {
	local option value

	while read -r option value; do
		[[ $option != "$2" || -z $value ]] || echo "$value"
	done <<<"$1"
}

_cumoor_offer() {
	mapfile -t COMPREPLY < <(compgen "$@" | sort -u)
}

# Readline's own completion knows best how to quote a file's name.
_cumoor_files() {
	compopt -o default 2>/dev/null
}

# _cumoor_program INDEX: the words from there on are another program's.
_cumoor_program() {
	if declare -F _command_offset >/dev/null; then
		_command_offset "$1"
	elif (($1 == COMP_CWORD)) && [[ ${COMP_WORDS[$1]} != */* ]]; then
		_cumoor_offer -c -- "${COMP_WORDS[$1]}"
	else
		_cumoor_files
	fi
}

_cumoor() {
	local command=("${1/#\~\//$HOME/}") word=$2 i=1 help commands options values='' ended=''

	COMPREPLY=()
	while help=$("${command[@]}" --help 2>/dev/null) || return 0; do
		commands=$(_cumoor_commands "$help")
		[[ -n $commands ]] || break
		if ((i == COMP_CWORD)); then
			[[ $word != -* ]] || commands=--help
			[[ $word != -* ]] || ((i > 1)) || commands+=" --version"
			_cumoor_offer -W "$commands" -- "$word"
			return
		fi
		command+=("${COMP_WORDS[i++]}")
	done

	# Bash makes three words of --option=value.
	options=$(_cumoor_options "$help")
	for (( ; i < COMP_CWORD; i++)); do
		if [[ -n $values ]]; then
			[[ ${COMP_WORDS[i]} == = ]] || values=''
		elif [[ -z $ended && ${COMP_WORDS[i]} == -- ]]; then
			ended=1
		elif [[ -z $ended && ${COMP_WORDS[i]} == -* ]]; then
			values=$(_cumoor_values "$options" "${COMP_WORDS[i]}")
		elif [[ ${command[1]} == run ]]; then
			break
		fi
	done

	if [[ $values == FILE ]]; then
		_cumoor_files
	elif [[ -n $values ]]; then
		_cumoor_offer -W "$values" -X '[[:upper:]]*' -- "$word"
	elif [[ -z $ended && $word == -* ]] && ((i == COMP_CWORD)); then
		_cumoor_offer -W "$(cut -d ' ' -f 1 <<<"$options")" -- "$word"
	elif [[ ${command[1]} == run ]]; then
		_cumoor_program "$i"
	elif [[ ${help%%$'\n'*} =~ PATH|FILE|TRACE|CGROUP ]]; then
		_cumoor_files
	fi
}

complete -F _cumoor cumoor
