//! Runs the test cases in `cases.txt`, each of which covers a known cause of stale reads.
//!
//! At the end of a case, the cache's connection makes a round trip before the current values are read.
//! Reading them first would lazily expire keys that the server had not expired, and send the missing
//! invalidations.

use std::collections::HashMap;
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, bail};
use ringside_resp::Value;
use serde::Serialize;

use super::client::{Client, Invalidation};
use crate::endpoint::Endpoint;
use crate::protocol::{ErrorReply, get_text, get_text_pair};

const CASES: &str = include_str!("cases.txt");
const ACL_USER: &str = "ringside-bench-freshness";

#[derive(Serialize)]
pub struct CaseResult {
    #[serde(rename = "case")]
    title: &'static str,
    #[serde(flatten)]
    verdict: Verdict,
}

#[derive(Serialize)]
#[serde(tag = "verdict", rename_all = "lowercase")]
enum Verdict {
    Fresh,
    Stale {
        #[serde(rename = "stale")]
        stale_count: usize,
        #[serde(rename = "changed")]
        changed_count: usize,
    },
    /// No cached reply changed, so the case is inconclusive.
    Unchanged,
    #[serde(rename = "refused")]
    Rejected {
        error: String,
    },
}

pub fn run_all_cases(endpoint: &Endpoint) -> anyhow::Result<Vec<CaseResult>> {
    let parse_and_run_case = |script: &'static str| {
        let (title, steps) = script.split_once('\n').context("a case has no steps")?;
        let verdict = run_case(endpoint, steps).with_context(|| format!("in case '{title}'"))?;
        Ok(CaseResult { title, verdict })
    };
    CASES.split("\n== ").skip(1).map(parse_and_run_case).collect()
}

fn run_case(endpoint: &Endpoint, steps: &str) -> anyhow::Result<Verdict> {
    let mut runner = CaseRunner::new(endpoint)?;
    let result = steps.lines().filter(|step| !step.is_empty()).try_for_each(|step| runner.run_step(step));
    let verdict = result.and_then(|()| runner.compute_verdict());
    // Use a new connection, because a failed case may have left replies unread.
    let delete_user = runner.has_user.then(|| format!("ACL DELUSER {ACL_USER}"));
    Client::connect(endpoint)?.run_pipeline(runner.restore_commands.into_iter().rev().chain(delete_user))?;
    verdict.or_else(|error| error.downcast().map(|ErrorReply(error)| Verdict::Rejected { error }))
}

struct CacheEntry {
    read_command: String,
    reply: Value,
    is_invalidated: bool,
}

struct CaseRunner {
    /// `None` after the `disconnect` step.
    app_client: Option<Client>,
    other_client: Client,
    redirect_client: Client,
    redirect_client_id: String,
    cache: HashMap<String, CacheEntry>,
    /// Commands that restore the settings that the case changed.
    restore_commands: Vec<String>,
    /// `app_client` and `redirect_client` are authenticated as [`ACL_USER`].
    has_user: bool,
}

fn split_first_token(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

impl CaseRunner {
    fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        let (mut other_client, mut redirect_client) =
            (Client::connect(endpoint)?, Client::connect(endpoint)?);
        other_client.run_command("FLUSHALL")?;
        let redirect_client_id = get_text(&redirect_client.run_command("CLIENT ID")?)?;
        let app_client = Some(Client::connect(endpoint)?);
        Ok(Self {
            app_client,
            other_client,
            redirect_client,
            redirect_client_id,
            cache: HashMap::new(),
            restore_commands: Vec::new(),
            has_user: false,
        })
    }

    /// Returns the connection that receives the cache's invalidations.
    fn get_cache_client(&mut self) -> &mut Client {
        self.app_client.as_mut().unwrap_or(&mut self.redirect_client)
    }

    fn run_step(&mut self, step: &str) -> anyhow::Result<()> {
        let step = step.replace("{redirect_id}", &self.redirect_client_id);
        let (keyword, operands) = split_first_token(&step);
        match (keyword, split_first_token(operands)) {
            ("app", _) => drop(self.get_cache_client().run_command(operands)?),
            ("other", _) => drop(self.other_client.run_command(operands)?),
            ("cache" | "assume-cached", (key, read_command)) => {
                let reply = if keyword == "cache" { self.get_cache_client() } else { &mut self.other_client }
                    .run_command(read_command)?;
                self.apply_invalidations();
                self.cache.insert(
                    key.into(),
                    CacheEntry { read_command: read_command.into(), reply, is_invalidated: false },
                );
            }
            ("config", (name, _)) => {
                let previous_setting = self.other_client.run_command(&format!("CONFIG GET {name}"))?;
                self.other_client.run_command(&format!("CONFIG SET {operands}"))?;
                self.restore_commands
                    .push(format!("CONFIG SET {name} {}", get_text_pair(&previous_setting)?.1));
            }
            ("acl-rules", _) => self.apply_acl_rules(operands)?,
            ("disconnect", _) => self.app_client = None,
            ("sleep", _) => thread::sleep(Duration::from_millis(operands.parse()?)),
            (count, ("times", step)) => {
                for index in 0..count.parse::<u32>()? {
                    self.run_step(&step.replace("{n}", &index.to_string()))?;
                }
            }
            _ => bail!("unknown step '{step}'"),
        }
        Ok(())
    }

    fn apply_acl_rules(&mut self, rules: &str) -> anyhow::Result<()> {
        if !self.has_user {
            let password = get_text(&self.other_client.run_command("ACL GENPASS")?)?;
            self.other_client.run_command(&format!("ACL SETUSER {ACL_USER} reset on >{password}"))?;
            self.has_user = true;
            for client in self.app_client.iter_mut().chain([&mut self.redirect_client]) {
                client.run_command(&format!("AUTH {ACL_USER} {password}"))?;
            }
        }
        self.other_client.run_command(&format!("ACL SETUSER {ACL_USER} {rules}")).map(drop)
    }

    fn apply_invalidations(&mut self) {
        let mark_invalidated = |entry: &mut CacheEntry| entry.is_invalidated = true;
        for invalidation in std::mem::take(&mut self.get_cache_client().invalidations) {
            match invalidation {
                Invalidation::Key(key) => self.cache.get_mut(&key).into_iter().for_each(mark_invalidated),
                Invalidation::AllKeys => self.cache.values_mut().for_each(mark_invalidated),
            }
        }
    }

    fn compute_verdict(&mut self) -> anyhow::Result<Verdict> {
        // At the memory limit, the reads below would evict more keys.
        self.other_client.run_pipeline(self.restore_commands.iter().rev().cloned())?;
        self.get_cache_client().run_command("PING")?;
        self.apply_invalidations();
        let (mut changed_count, mut stale_count) = (0, 0);
        let reference_client = if self.has_user { &mut self.redirect_client } else { &mut self.other_client };
        for entry in self.cache.values() {
            let convert_error_reply = |error: anyhow::Error| {
                error.downcast().map(|ErrorReply(text)| Value::SimpleError(text.into()))
            };
            if reference_client.run_command(&entry.read_command).or_else(convert_error_reply)? != entry.reply
            {
                changed_count += 1;
                stale_count += usize::from(!entry.is_invalidated);
            }
        }
        Ok(match (changed_count, stale_count) {
            (0, _) => Verdict::Unchanged,
            (_, 0) => Verdict::Fresh,
            _ => Verdict::Stale { stale_count, changed_count },
        })
    }
}

impl fmt::Display for CaseResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = self.title;
        match &self.verdict {
            Verdict::Fresh => write!(f, "fresh      {title}"),
            Verdict::Stale { stale_count, changed_count } => {
                write!(f, "STALE      {title} ({stale_count} of {changed_count} changed replies)")
            }
            Verdict::Unchanged => write!(f, "unchanged  {title}"),
            Verdict::Rejected { error } => write!(f, "refused    {title} ({error})"),
        }
    }
}
