//! The `nodeling` command as users run it, against real control planes.

mod agent;
mod audit;
mod capture;
mod docs;
mod explain;
mod faults;
mod fleet;
mod hardening;
mod joining;
mod layout;
mod monitor;
mod odd_objects;
mod plan;
mod plugin;
mod pod_objects;
mod pods;
mod quantities;
mod releases;
mod sandbox;
mod service;
mod settings;
mod support;
