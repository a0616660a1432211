//! `query`.

use spoke_proto::codec::write_json_row;
use spoke_proto::{Column, Result, Row, Schema, StreamKind};

use crate::app::App;
use crate::output::{Exit, count, counted, print, shortened, table};
use crate::pipeline::Pipeline;

const WIDEST_CELL: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// One SELECT over the streams' current rows
    sql: String,
    /// Print every row as a line of JSON
    #[arg(long)]
    json: bool,
    /// Show this many rows
    #[arg(long, default_value_t = 100, value_name = "COUNT", conflicts_with = "json")]
    limit: usize,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let pipeline = Pipeline::existing(app, &app.settings()?)?;
    if !args.json {
        return print(render(&pipeline, &args.sql, args.limit)?).map(|_| Exit::Done);
    }
    let mut schema = None;
    spoke_processor::query(&*pipeline.log, &args.sql, |columns: &[Column], row: &Row| {
        let schema = schema
            .get_or_insert_with(|| Schema { columns: columns.to_vec(), ..Schema::new("", StreamKind::Query, [], &[]) });
        print(write_json_row(schema, row)).map(drop)
    })?;
    Ok(Exit::Done)
}

/// The first rows of a query's result as a table.
pub fn render(pipeline: &Pipeline, sql: &str, limit: usize) -> Result<String> {
    let (mut shown, mut total) = (Vec::new(), 0);
    let columns = spoke_processor::query(&*pipeline.log, sql, |columns: &[Column], row: &Row| {
        total += 1;
        if shown.len() < limit {
            let cell = |at| row.get(at).map(|value| shortened(&value.to_string(), WIDEST_CELL)).unwrap_or_default();
            shown.push((0..columns.len()).map(cell).collect::<Vec<_>>());
        }
        Ok(())
    })?;
    let footer = match shown.len() as u64 {
        rows if rows < total => format!("{} of {}; --json prints them all", count(rows), counted(total, "row")),
        _ => counted(total, "row"),
    };
    Ok(format!("{}\n({footer})", table(&columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>(), shown)))
}
