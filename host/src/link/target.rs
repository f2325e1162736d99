//! How users name a board.

use std::fmt;
use std::str::FromStr;

const DEFAULT_BAUD: u32 = 115_200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Ssh { destination: String, port: Option<u16> },
    Serial { device: String, baud: u32 },
    Tcp { address: String, baud: u32 },
    Qemu { board: String },
    Local,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        match scheme {
            _ if text == "local" => Ok(Self::Local),
            "ssh" | "serial" | "tcp" | "qemu" if rest.is_empty() => {
                Err(format!("something must follow `{scheme}:`"))
            }
            "ssh" => {
                let (destination, port) = split_port(rest.trim_end_matches('/'))?;
                ssh(&destination.replace(['[', ']'], ""), port)
            }
            "serial" => split_baud(rest).map(|(device, baud)| Self::Serial { device, baud }),
            "tcp" => match split_baud(rest)? {
                (address, _) if split_port(&address)?.1.is_none() => {
                    Err("expected tcp:HOST:PORT".into())
                }
                (address, baud) => Ok(Self::Tcp { address, baud }),
            },
            "qemu" => Ok(Self::Qemu { board: rest.into() }),
            _ if text.starts_with("/dev/") => {
                Err(format!("for a serial console, write serial:{text}"))
            }
            _ if text.starts_with(['/', '.']) => {
                Err("name the board first, and put the command after `--`".into())
            }
            // More than one colon is an IPv6 address.
            _ if text.matches(':').count() == 1 => Err(match rest.parse::<u16>() {
                Ok(_) => format!("for a port, write ssh://{text}"),
                Err(_) => format!("`{scheme}:` is none of ssh://, serial:, tcp: and qemu:"),
            }),
            _ => ssh(text, None),
        }
    }
}

fn ssh(destination: &str, port: Option<u16>) -> Result<Target, String> {
    let host = destination.rsplit('@').next().unwrap_or_default();
    // ssh would take a leading dash for an option.
    if host.is_empty() || host.starts_with('-') || destination.starts_with('-') {
        return Err("expected [USER@]HOST".into());
    }
    Ok(Target::Ssh { destination: destination.into(), port })
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), String> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => {
            Ok((host, Some(port.parse().map_err(|_| format!("`{port}` is not a port"))?)))
        }
        None => Ok((text, None)),
    }
}

fn split_baud(text: &str) -> Result<(String, u32), String> {
    let Some((place, baud)) = text.rsplit_once('@') else { return Ok((text.into(), DEFAULT_BAUD)) };
    let rate = baud.parse().ok().filter(|&rate| rate >= 300);
    Ok((place.into(), rate.ok_or_else(|| format!("`{baud}` is not a baud rate, such as 115200"))?))
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at =
            |baud: &u32| if *baud == DEFAULT_BAUD { String::new() } else { format!("@{baud}") };
        match self {
            Self::Ssh { destination, port: None } => write!(out, "{destination}"),
            Self::Ssh { destination, port: Some(port) } => {
                write!(out, "ssh://{destination}:{port}")
            }
            Self::Serial { device, baud } => write!(out, "serial:{device}{}", at(baud)),
            Self::Tcp { address, baud } => write!(out, "tcp:{address}{}", at(baud)),
            Self::Qemu { board } => write!(out, "qemu:{board}"),
            Self::Local => write!(out, "local"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_reads_back_as_typed() {
        for text in [
            "root@board",
            "fe80::1",
            "ssh://me@board:2222",
            "serial:/dev/ttyUSB0",
            "serial:/dev/ttyS0@9600",
            "tcp:lab:4001",
            "qemu:zynq-7000",
            "local",
        ] {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn brackets_come_off_an_ipv6_address() {
        let expected = Target::Ssh { destination: "me@::1".into(), port: Some(22) };
        assert_eq!("ssh://me@[::1]:22".parse(), Ok(expected));
    }

    #[test]
    fn a_near_miss_is_told_the_right_spelling() {
        for (text, hint) in [
            ("board:2222", "ssh://board:2222"),
            ("/dev/ttyUSB0", "serial:/dev/ttyUSB0"),
            ("./app", "after `--`"),
            ("tcp:lab", "tcp:HOST:PORT"),
            ("serial:/dev/ttyS0@fast", "baud"),
            ("ssh://-oProxyCommand=x", "[USER@]HOST"),
        ] {
            assert!(text.parse::<Target>().unwrap_err().contains(hint), "{text}");
        }
    }
}
