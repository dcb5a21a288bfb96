//! The workload: a weighted mix of command templates, and the distributions of their placeholders.

use anyhow::Context;
use clap::value_parser;
use fastrand::Rng;

use super::distribution::{Distribution, Hotspot, MAX_STRING_BYTES, SizeDistribution, WeightedChoice, Zipf};
use super::pool::ThreadPartition;
use super::template::{PlaceholderSettings, Template};

#[derive(clap::Args)]
#[group(id = "workload")]
#[command(next_help_heading = "Workload")]
pub struct Settings {
    /// A command, with the placeholders {key}, {value} and ranges such as {0..999}. Repeat it for a
    /// mix; a leading number is a weight, as in '9 GET {key}'
    #[arg(long = "command", value_name = "TEMPLATE", default_value = "PING")]
    commands: Vec<String>,
    /// Send the commands in the given order instead of at random. A weight is then a repeat count
    #[arg(long)]
    cycle: bool,
    /// A command that each connection sends once before the load, such as 'HELLO 3'. May be repeated
    #[arg(long, value_name = "TEMPLATE")]
    setup: Vec<String>,
    /// Number of distinct values of {key}
    #[arg(long = "keys", value_name = "KEYS", default_value_t = 100_000)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    key_count: u64,
    /// Length of {key}
    #[arg(long, value_name = "BYTES", default_value_t = 16)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_STRING_BYTES as i64))]
    key_size: u32,
    /// Length of {value}: a size (64k), a range (16..4k), or several with weights (32:90,1k..64k:10)
    #[arg(long, value_name = "BYTES", default_value = "32")]
    value_size: SizeDistribution,
    /// Iterate over keys and ranges in order instead of at random, to fill a server
    #[arg(long, group = "distribution")]
    sequential: bool,
    /// Zipf distribution: the nth key has a probability proportional to 1/n^EXPONENT. 0.99 is typical for a
    /// cache
    #[arg(long, value_name = "EXPONENT", group = "distribution")]
    zipf: Option<Zipf>,
    /// Hotspot distribution: 90:10 sends 90% of the requests to 10% of the keys
    #[arg(long, value_name = "REQUESTS:KEYS", group = "distribution")]
    hot: Option<Hotspot>,
    /// Seed for the random choices [default: a new one for each run]
    #[arg(long)]
    seed: Option<u64>,
}

struct WorkloadCommand {
    template: Template,
    /// Counts the command's uses across all threads, whose sequences interleave.
    sequence_number: u64,
}

/// One thread's part of the workload.
pub struct Workload {
    mix: WeightedChoice<WorkloadCommand>,
    /// With `--cycle`, the number of requests generated so far.
    cycle_position: Option<u64>,
    setup: Vec<Template>,
    distribution: Distribution,
    value_sizes: SizeDistribution,
    thread_count: u64,
    rng: Rng,
    value_size_rng: Rng,
}

impl Workload {
    pub fn new(settings: &Settings, partition: ThreadPartition) -> anyhow::Result<Self> {
        let placeholders = PlaceholderSettings {
            key_count: settings.key_count,
            key_bytes: settings.key_size as usize,
            value_bytes: settings.value_size.get_fixed_size(),
        };
        let parse_template = |text: &str| {
            Template::parse(text, placeholders).with_context(|| format!("invalid command template '{text}'"))
        };
        let mix = WeightedChoice::new(settings.commands.iter().map(|command| {
            let (weight, text) = split_weight(command);
            Ok((
                weight,
                WorkloadCommand { template: parse_template(text)?, sequence_number: partition.thread_index },
            ))
        }))?;
        let skewed_distribution =
            settings.zipf.map(Distribution::Zipf).or(settings.hot.map(Distribution::Hotspot));
        let even_distribution =
            if settings.sequential { Distribution::Sequential } else { Distribution::Uniform };
        let mut seed_rng = settings.seed.map_or_else(Rng::new, Rng::with_seed);
        let mut rng = (0..partition.thread_index).fold(seed_rng.fork(), |_, _| seed_rng.fork());

        Ok(Self {
            mix,
            cycle_position: settings.cycle.then_some(0),
            setup: settings.setup.iter().map(|text| parse_template(text)).collect::<anyhow::Result<_>>()?,
            distribution: skewed_distribution.unwrap_or(even_distribution),
            value_sizes: settings.value_size.clone(),
            thread_count: partition.thread_count,
            value_size_rng: rng.fork(),
            rng,
        })
    }

    /// Returns a generator for other random choices that `--seed` must determine.
    pub fn fork_rng(&mut self) -> Rng {
        self.rng.fork()
    }

    /// Appends one connection's `--setup` commands, and returns their count.
    pub fn write_setup(&mut self, output: &mut Vec<u8>) -> u64 {
        for template in &self.setup {
            template.render_request(
                output,
                |count| self.rng.u64(..count),
                || self.value_sizes.choose_size(&mut self.value_size_rng),
            );
        }
        self.setup.len() as u64
    }

    /// Replaces the contents of `output`, which must be empty or hold a previous batch.
    #[inline(never)] // Inlining it in the generator's loop causes register spills.
    pub fn write_batch(&mut self, output: &mut Vec<u8>, request_count: u64) {
        let Self { distribution, rng, .. } = self;
        // A batch of the same size needs only new digits, so large values are not copied again.
        if let Some(WorkloadCommand { template, sequence_number }) = self.mix.get_single_item()
            && let Some(request_bytes) = template.get_fixed_len()
            && output.len() == request_bytes * request_count as usize
        {
            for request in output.chunks_exact_mut(request_bytes) {
                template.rewrite_numbers(request, |count| {
                    distribution.choose_number(count, *sequence_number, rng)
                });
                *sequence_number += self.thread_count;
            }
            return;
        }
        output.clear();
        for _ in 0..request_count {
            let WorkloadCommand { template, sequence_number } = match &mut self.cycle_position {
                Some(position) => {
                    *position += 1;
                    self.mix.select_item(|total_weight| (*position - 1) % total_weight)
                }
                None => self.mix.choose_item(rng),
            };
            let choose_value_size = || self.value_sizes.choose_size(&mut self.value_size_rng);
            template.render_request(
                output,
                |count| distribution.choose_number(count, *sequence_number, rng),
                choose_value_size,
            );
            *sequence_number += self.thread_count;
        }
    }
}

fn split_weight(command: &str) -> (u32, &str) {
    let weighted = command.split_once(' ').and_then(|(weight, text)| Some((weight.parse().ok()?, text)));
    weighted.unwrap_or((1, command))
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    const SINGLE_THREAD: ThreadPartition = ThreadPartition { thread_index: 0, thread_count: 1 };

    /// Generates two batches, and returns the only argument of each request.
    fn generate_requests(options: &str, partition: ThreadPartition, batch_size: u64) -> Vec<String> {
        let args = shlex::split(&format!("bench --keys 3 --key-size 1 --seed 1 {options}")).unwrap();
        let matches = Settings::augment_args(clap::Command::new("bench")).get_matches_from(args);
        let mut workload = Workload::new(&Settings::from_arg_matches(&matches).unwrap(), partition).unwrap();
        let (mut output, mut requests) = (Vec::new(), String::new());
        for _ in 0..2 {
            workload.write_batch(&mut output, batch_size);
            requests += str::from_utf8(&output).unwrap();
        }
        requests.lines().skip(2).step_by(3).map(str::to_owned).collect()
    }

    #[test]
    fn sequential_placeholders_count_together_and_wrap() {
        assert_eq!(
            generate_requests("--sequential --command {key}-{5..6}", SINGLE_THREAD, 2),
            ["0-5", "1-6", "2-5", "0-6"]
        );
    }

    #[test]
    fn threads_interleave_sequences_and_use_distinct_seeds() {
        let second_thread = ThreadPartition { thread_index: 1, thread_count: 3 };
        assert_eq!(
            generate_requests("--sequential --command {0..99}", second_thread, 2),
            ["01", "04", "07", "10"]
        );
        assert_ne!(
            generate_requests("--command {0..99}", second_thread, 2),
            generate_requests("--command {0..99}", SINGLE_THREAD, 2)
        );
    }

    #[test]
    fn random_keys_cover_exactly_their_range() {
        let mut keys = generate_requests("--command {key}", SINGLE_THREAD, 50);
        keys.sort();
        keys.dedup();
        assert_eq!(keys, ["0", "1", "2"]);
    }

    #[test]
    fn cycle_sends_commands_in_order_with_equal_sequence_numbers() {
        assert_eq!(
            generate_requests(
                "--cycle --sequential --command a{key} --command '2 b' --command c{key}",
                SINGLE_THREAD,
                3
            ),
            ["a0", "b", "b", "c0", "a1", "b"]
        );
    }

    #[test]
    fn command_mix_follows_its_weights() {
        let requests = generate_requests(
            "--command '0 never' --command '9 often' --command seldom",
            SINGLE_THREAD,
            5000,
        );
        let count_uses = |name| requests.iter().filter(|&command| command == name).count();
        assert!((900..1100).contains(&count_uses("seldom")));
        assert_eq!(count_uses("often") + count_uses("seldom"), 10_000);
    }
}
