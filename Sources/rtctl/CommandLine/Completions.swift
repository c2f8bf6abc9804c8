/// Completion scripts. They ask the running daemon for the names of its servers.
enum Shell: String, CaseIterable {
    case bash, zsh, fish

    var completions: String {
        switch self {
        case .bash: Self.bashScript
        case .zsh: Self.zshScript
        case .fish: Self.fishScript
        }
    }

    private static let listServers = "rtctl servers --text 2>/dev/null"

    private static func flags(_ options: [Option], separator: String = " ") -> String {
        options.map(\.flag).joined(separator: separator)
    }

    private static var bashScript: String {
        let valued = Option.allCases.filter { $0.valueName != nil }
        let cases = Command.all.map { command in
            let servers = command.takesServer ? " servers=1" : ""
            let words = command.words.joined(separator: " ")
            return "        \(command.name)) options='\(flags(command.options))' words='\(words)'\(servers) ;;"
        }
        return """
            _rtctl() {
                local current=${COMP_WORDS[COMP_CWORD]} command= operands=0 options= words= servers= i
                COMPREPLY=()
                case ${COMP_WORDS[COMP_CWORD-1]} in
                    \(flags(valued.filter(\.takesPath), separator: "|"))) mapfile -t COMPREPLY < <(compgen -f -- "$current"); return ;;
                    --mode) mapfile -t COMPREPLY < <(compgen -W '\(Option.mode.choices.joined(separator: " "))' -- "$current"); return ;;
                    \(flags(valued, separator: "|"))) return ;;
                esac
                for ((i = 1; i < COMP_CWORD; i++)); do
                    case ${COMP_WORDS[i]} in
                        \(flags(valued, separator: "|"))|=) [[ ${COMP_WORDS[i+1]} == = ]] || ((++i)) ;;
                        -*) ;;
                        *) if [[ $command ]]; then ((++operands)); else command=${COMP_WORDS[i]}; fi ;;
                    esac
                done
                case $command in
                    ''|help) words='\(Command.all.map(\.name).joined(separator: " "))' ;;
            \(cases.joined(separator: "\n"))
                esac
                if [[ $current == -* ]]; then
                    words="$options \(flags(Option.global))"
                elif [[ $servers && $operands == 0 ]]; then
                    # compgen would expand the names as shell words.
                    while IFS= read -r i; do
                        [[ $i == "$current"* ]] && COMPREPLY+=("$(printf %q "$i")")
                    done < <(\(listServers))
                    return 0
                fi
                mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
            }
            complete -F _rtctl rtctl
            """
    }

    private static var zshScript: String {
        func specifications(_ options: [Option], meaning: (Option) -> String = { $0.summary }) -> String {
            options.map { option in
                guard let value = option.valueName else { return "'\(option.flag)[\(meaning(option))]'" }
                let choices = option.choices.isEmpty ? " " : "(\(option.choices.joined(separator: " ")))"
                return "'*\(option.flag)=[\(meaning(option))]:\(value):\(option.takesPath ? "_files" : choices)'"
            }.joined(separator: " ")
        }
        let cases = Command.all.map { command in
            let server = command.takesServer ? "'1:server:_rtctl_servers' " : ""
            let words = "(\(command.words.joined(separator: " ")))"
            let rest = command.name == "help" ? "'1:command:_rtctl_commands'" : "'*:argument:\(words)'"
            let options = specifications(command.options, meaning: command.meaning)
            return "        \(command.name)) _arguments $global \(options) \(server)\(rest) ;;"
        }
        return """
            #compdef rtctl
            _rtctl_servers() { compadd -- ${(f)"$(\(listServers))"} }
            _rtctl_commands() {
                local -a known=(
            \(Command.all.map { "        '\($0.name):\($0.summary)'" }.joined(separator: "\n"))
                )
                _describe command known
            }
            _rtctl() {
                local curcontext=$curcontext state state_descr line
                local -A opt_args
                local -a global=(\(specifications(Option.global)))
                _arguments -C $global '1:command:_rtctl_commands' '*::argument:->arguments' && return
                [[ $state == arguments ]] && case $words[1] in
            \(cases.joined(separator: "\n"))
                esac
            }
            if [[ $funcstack[1] == _rtctl ]]; then _rtctl "$@"; else compdef _rtctl rtctl; fi
            """
    }

    private static var fishScript: String {
        func line(_ option: Option, meaning: String, when condition: String) -> String {
            var value = option.valueName == nil ? "" : option.takesPath ? " -rF" : " -x"
            if !option.choices.isEmpty { value += " -a '\(option.choices.joined(separator: " "))'" }
            return "complete -c rtctl\(condition) -l \(option.rawValue)\(value) -d '\(meaning)'"
        }
        let names = Command.all.map(\.name).joined(separator: " ")
        var lines = ["complete -c rtctl -f"] + Option.global.map { line($0, meaning: $0.summary, when: "") }
        for command in Command.all {
            let condition = " -n '__fish_seen_subcommand_from \(command.name)'"
            lines.append(
                "complete -c rtctl -n 'not __fish_seen_subcommand_from \(names)' -a \(command.name) -d '\(command.summary)'"
            )
            lines += command.options.map { line($0, meaning: command.meaning(of: $0), when: condition) }
            var words = command.name == "help" ? [names] : command.words
            if command.takesServer { words.append("(\(listServers))") }
            if !words.isEmpty { lines.append("complete -c rtctl\(condition) -a '\(words.joined(separator: " "))'") }
        }
        return lines.joined(separator: "\n")
    }
}
