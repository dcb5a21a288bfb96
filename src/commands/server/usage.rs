//! A command's usage line as the tree of arguments that `COMMAND DOCS` gives, from which `redis-cli` builds its hints.
//!
//! `[a]` is optional, `<a | b>` a choice, `a [a ...]` repeats, and an upper-case word is a literal token.

use crate::resp::ReplyBuffer;

#[derive(Clone, Debug, Default, PartialEq)]
struct Argument<'a> {
    /// Empty for a bare token or a group.
    name: &'a str,
    token: Option<&'a str>,
    children: Vec<Argument<'a>>,
    is_choice: bool,
    is_optional: bool,
    is_repeated: bool,
}

pub fn write_arguments(usage: &str, reply: &mut ReplyBuffer) {
    let spaced = usage.replace('[', "[ ").replace('<', "< ").replace(']', " ]").replace('>', " >");
    let (arguments, end) = parse_sequence(&mut spaced.split_whitespace());
    assert!(end.is_none(), "a choice must be in brackets: {usage}");
    write_list(&arguments, reply);
}

/// Reads arguments up to the end of their group or alternative, and returns the token that ended it.
fn parse_sequence<'a>(tokens: &mut impl Iterator<Item = &'a str>) -> (Vec<Argument<'a>>, Option<&'a str>) {
    let mut list = Vec::<Argument>::new();
    loop {
        match tokens.next() {
            end @ (None | Some("]" | ">" | "|")) => return (list, end),
            Some("...") => list = vec![Argument { is_repeated: true, ..merge_arguments(list) }],
            Some(open @ ("[" | "<")) => {
                let group = Argument { is_optional: open == "[", ..parse_group(tokens) };
                let width = if group.is_choice { 1 } else { group.children.len().max(1) };
                let start = list.len().saturating_sub(width);
                if group.is_repeated && has_same_syntax(&merge_arguments(list[start..].to_vec()), &group) {
                    list.splice(start.., [Argument { is_optional: false, ..group }]);
                } else {
                    list.push(group);
                }
            }
            Some(token_text) if token_text.starts_with(|first: char| first.is_ascii_lowercase()) => {
                let token =
                    list.pop_if(|last| last.name.is_empty() && last.token.is_some() && !last.is_optional);
                list.push(Argument {
                    name: token_text,
                    token: token.and_then(|token| token.token),
                    ..Argument::default()
                });
            }
            token => list.push(Argument { token, ..Argument::default() }),
        }
    }
}

fn has_same_syntax(earlier: &Argument, repeated: &Argument) -> bool {
    (earlier.name, earlier.token, &earlier.children) == (repeated.name, repeated.token, &repeated.children)
}

fn parse_group<'a>(tokens: &mut impl Iterator<Item = &'a str>) -> Argument<'a> {
    let mut alternatives = Vec::new();
    loop {
        let (list, end) = parse_sequence(tokens);
        alternatives.push(merge_arguments(list));
        if end != Some("|") {
            let is_choice = alternatives.len() > 1;
            return if is_choice {
                Argument { is_choice, ..merge_arguments(alternatives) }
            } else {
                merge_arguments(alternatives)
            };
        }
    }
}

fn merge_arguments(mut list: Vec<Argument>) -> Argument {
    if list.len() == 1 { list.remove(0) } else { Argument { children: list, ..Argument::default() } }
}

fn write_list(arguments: &[Argument], reply: &mut ReplyBuffer) {
    reply.write_array_header(arguments.len());
    for Argument { name, token, children, is_choice, is_optional, is_repeated } in arguments {
        let kind = match (children.is_empty(), name.is_empty()) {
            (false, _) if *is_choice => "oneof",
            (false, _) => "block",
            (true, true) => "pure-token",
            (true, false) => "string",
        };
        let flags = [("optional", is_optional), ("multiple", is_repeated)];
        let flags: Vec<_> = flags.into_iter().filter(|(_, is_set)| **is_set).map(|(flag, _)| flag).collect();
        reply.write_map_header(3 + usize::from(token.is_some()) + usize::from(!children.is_empty()));
        let name = if name.is_empty() { token.unwrap_or(kind).to_lowercase() } else { name.to_string() };
        ["name", &name, "type", kind].iter().for_each(|text| reply.write_text(text));
        token.iter().flat_map(|token| ["token", token]).for_each(|text| reply.write_text(text));
        reply.write_text("flags");
        reply.write_set_header(flags.len());
        flags.iter().for_each(|flag| reply.write_status(flag));
        if !children.is_empty() {
            reply.write_text("arguments");
            write_list(children, reply);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_line_is_parsed_into_a_tree() {
        let (list, _) =
            parse_sequence(&mut "key [ NX | EX seconds ] field value [ field value ... ]".split(' '));
        let [key, choice, pairs] = &list[..] else { panic!("{list:?}") };
        assert_eq!(key.name, "key");
        assert!(choice.is_choice && choice.is_optional);
        assert_eq!((choice.children[1].token, choice.children[1].name), (Some("EX"), "seconds"));
        assert!(pairs.is_repeated && !pairs.is_optional && pairs.children.len() == 2);
    }
}
