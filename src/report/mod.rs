//! Tables, bars, CSV and HTML.
