//! The types and syntaxes of structured settings.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::syntax::{Syntax, parse_bytes};

fn join_items<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoBackend {
    Auto,
    Uring,
    Epoll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supervision {
    None,
    Upstart,
    Systemd,
    Auto,
}

/// One argument of `bind`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    /// An IP address, a host name, `*` or `::*`.
    host: String,
    /// The server starts even if this host lacks the address.
    pub is_optional: bool,
}

impl BindAddress {
    pub(super) fn list_loopback() -> Vec<Self> {
        vec![
            Self { host: Ipv4Addr::LOCALHOST.to_string(), is_optional: false },
            Self { host: Ipv6Addr::LOCALHOST.to_string(), is_optional: true },
        ]
    }

    /// The host in a form that the resolver accepts.
    pub fn get_host(&self) -> &str {
        match self.host.as_str() {
            "*" => "0.0.0.0",
            "::*" => "::",
            host => host,
        }
    }

    fn parse(arg: &str) -> Result<Self, String> {
        let host = arg.strip_prefix('-').unwrap_or(arg);
        let address = Self { host: host.into(), is_optional: host != arg };
        let without_zone = address.get_host().split('%').next().unwrap_or_default();
        let is_name = host.contains(|c: char| c.is_ascii_alphabetic())
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if is_name || without_zone.parse::<IpAddr>().is_ok() {
            Ok(address)
        } else {
            Err(format!("'{}' is neither an IP address nor a host name", arg.escape_debug()))
        }
    }
}

impl fmt::Display for BindAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_optional { "-" } else { "" }, self.host)
    }
}

pub(super) struct Addresses;

impl Syntax<Vec<BindAddress>> for Addresses {
    fn parse(&self, text: &str, _: &Vec<BindAddress>) -> Result<Vec<BindAddress>, String> {
        text.split_ascii_whitespace().map(BindAddress::parse).collect()
    }

    fn format_value(&self, addresses: &Vec<BindAddress>) -> String {
        join_items(addresses, " ")
    }

    fn get_usage(&self) -> String {
        "<address> ...".into()
    }

    fn accepts_multiple_args(&self) -> bool {
        true
    }
}

/// Where a group of threads may run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CpuList {
    /// The server chooses.
    Auto,
    /// The scheduler chooses.
    Unpinned,
    /// At least one CPU, in the order written.
    Explicit(Vec<usize>),
}

/// The list syntax of `taskset`: `0,2`, `4-7`, `0-7:2`.
pub(super) struct Cpus;

impl Cpus {
    /// The size of the kernel's default CPU mask.
    const MAX_CPU_COUNT: usize = libc::CPU_SETSIZE as usize;

    fn parse_range(text: &str) -> Option<impl Iterator<Item = usize>> {
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let [first, last, step] = [first, last, step].map(|number| number.trim().parse::<usize>().ok());
        let (first, last, step) = (first?, last?, step?);
        (first <= last && last < Self::MAX_CPU_COUNT && step > 0).then(|| (first..=last).step_by(step))
    }
}

impl Syntax<CpuList> for Cpus {
    fn parse(&self, text: &str, _: &CpuList) -> Result<CpuList, String> {
        if text.is_empty() {
            return Ok(CpuList::Auto);
        }
        if text.eq_ignore_ascii_case("none") {
            return Ok(CpuList::Unpinned);
        }
        let ranges: Option<Vec<_>> = text.split(',').map(Self::parse_range).collect();
        let ranges = ranges.ok_or("argument must be 'none' or a list of CPUs such as 0,2 or 4-7 or 0-7:2")?;
        Ok(CpuList::Explicit(ranges.into_iter().flatten().collect()))
    }

    fn format_value(&self, list: &CpuList) -> String {
        match list {
            CpuList::Auto => String::new(),
            CpuList::Unpinned => "none".into(),
            CpuList::Explicit(cpus) => join_items(cpus, ","),
        }
    }

    fn get_usage(&self) -> String {
        "<cpus>|none".into()
    }
}

/// How much unsent output a client may have. A zero turns that limit off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard_bytes: usize,
    pub soft_bytes: usize,
    /// How long the output may stay above `soft_bytes`.
    pub soft_seconds: u64,
}

impl OutputLimit {
    fn parse(hard: &str, soft: &str, seconds: &str) -> Option<Self> {
        let soft_seconds = seconds.parse().ok()?;
        Some(Self { hard_bytes: parse_bytes(hard)?, soft_bytes: parse_bytes(soft)?, soft_seconds })
    }
}

impl fmt::Display for OutputLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.hard_bytes, self.soft_bytes, self.soft_seconds)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl Default for OutputLimits {
    fn default() -> Self {
        Self {
            normal: OutputLimit { hard_bytes: 0, soft_bytes: 0, soft_seconds: 0 },
            replica: OutputLimit { hard_bytes: 256 << 20, soft_bytes: 64 << 20, soft_seconds: 60 },
            pubsub: OutputLimit { hard_bytes: 32 << 20, soft_bytes: 8 << 20, soft_seconds: 60 },
        }
    }
}

/// Groups of four arguments. A class that is not named keeps its limits.
pub(super) struct LimitsByClass;

impl Syntax<OutputLimits> for LimitsByClass {
    fn parse(&self, text: &str, current: &OutputLimits) -> Result<OutputLimits, String> {
        let args: Vec<&str> = text.split_ascii_whitespace().collect();
        let (groups, []) = args.as_chunks::<4>() else {
            return Err("Wrong number of arguments in buffer limit configuration.".into());
        };
        let mut limits = *current;
        for [class, hard, soft, seconds] in groups {
            let limit = match class.to_ascii_lowercase().as_str() {
                "normal" => &mut limits.normal,
                "replica" | "slave" => &mut limits.replica,
                "pubsub" => &mut limits.pubsub,
                _ => return Err("Invalid client class specified in buffer limit configuration.".into()),
            };
            *limit = OutputLimit::parse(hard, soft, seconds)
                .ok_or("Error in hard, soft or soft_seconds setting in buffer limit configuration.")?;
        }
        Ok(limits)
    }

    fn format_value(&self, limits: &OutputLimits) -> String {
        format!("normal {} slave {} pubsub {}", limits.normal, limits.replica, limits.pubsub)
    }

    fn get_usage(&self) -> String {
        "normal|replica|pubsub <hard size> <soft size> <seconds> ...".into()
    }

    fn accepts_multiple_args(&self) -> bool {
        true
    }
}

pub(super) struct Percentiles;

impl Syntax<Vec<f64>> for Percentiles {
    fn parse(&self, text: &str, _: &Vec<f64>) -> Result<Vec<f64>, String> {
        let parse = |arg: &str| match arg.parse::<f64>() {
            Ok(percentile @ 0.0..=100.0) => Ok(percentile),
            Ok(number) if !number.is_nan() => {
                Err("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]".into())
            }
            _ => Err("Invalid latency-tracking-info-percentiles parameters".into()),
        };
        text.split_ascii_whitespace().map(parse).collect()
    }

    fn format_value(&self, percentiles: &Vec<f64>) -> String {
        // Redis prints six decimals at most.
        join_items(percentiles.iter().map(|percentile| (percentile * 1e6).round() / 1e6), " ")
    }

    fn get_usage(&self) -> String {
        "<percentile> ...".into()
    }

    fn accepts_multiple_args(&self) -> bool {
        true
    }
}
