//! Settings whose values need checking, the same way from a flag and from the config file.

use std::{
    net::{Ipv4Addr, SocketAddr},
    str::FromStr,
};

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Deserializer, de};
use url::Url;

/// Where a server listens, unless it is off.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Listen(pub Option<SocketAddr>);

impl FromStr for Listen {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "off" {
            return Ok(Self(None));
        }
        let on_loopback =
            text.strip_prefix("localhost:").unwrap_or(text).parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
        let address = on_loopback.ok().or(text.parse().ok());
        Ok(Self(Some(
            address.with_context(|| format!("`{text}` is not an address; write it like 127.0.0.1:8554, or `off`"))?,
        )))
    }
}

impl TryFrom<String> for Listen {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f32")]
pub struct Score(pub f32);

impl TryFrom<f32> for Score {
    type Error = Error;

    fn try_from(score: f32) -> Result<Self> {
        ensure!((0.0..=1.0).contains(&score), "a score must be from 0 to 1, not {score}");
        Ok(Self(score))
    }
}

impl FromStr for Score {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<f32>()?.try_into()
    }
}

/// Serde's own error would quote a password that was written without quotes.
pub fn secret<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer).ok().filter(|text| !text.is_empty() && !text.contains('\0'));
    text.map(Some).ok_or_else(|| de::Error::custom("it must be text in quotes, and not empty"))
}

/// The error does not quote the URL either.
pub fn url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    let url = Url::parse(&String::deserialize(deserializer)?).ok().filter(Url::has_host);
    url.map(Some).ok_or_else(|| de::Error::custom("it must be a URL, such as scheme://host:port"))
}
