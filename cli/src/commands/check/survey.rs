//! The streams that the settings would make, with their columns, found without running anything.

use std::collections::BTreeMap;

use spoke_hubspot::Client;
use spoke_processor::QueryReport;
use spoke_proto::{Error, Result, Schema, StreamKind, reject};
use spoke_reader::{Plan, model};
use spoke_writer::http::replies_layout;

use crate::app::App;
use crate::settings::Settings;

#[derive(Default)]
pub struct Survey {
    /// `None` if nothing is read from HubSpot.
    pub plan: Option<Result<Plan>>,
    pub models: BTreeMap<String, Result<Schema>>,
    pub queries: BTreeMap<String, Result<QueryReport>>,
    /// Of every stream whose columns are known.
    pub layouts: BTreeMap<String, Schema>,
}

impl Survey {
    /// `published` is what the log holds already. Without a client, HubSpot's streams are known only from there.
    pub fn take(app: &App, settings: &Settings, client: Option<&Client>, published: Vec<Schema>) -> Result<Self> {
        let mut survey = Self::default();
        let inputs = published.into_iter().filter(|schema| schema.kind != StreamKind::Query).chain([reject::layout()]);
        let is_http = |name: &&str| settings.target(name).is_some_and(|target| target.is_http());
        let inputs = inputs.chain(settings.names("targets").into_iter().filter(is_http).map(replies_layout));
        survey.layouts.extend(inputs.map(|schema| (schema.stream.clone(), schema)));

        survey.plan =
            client.zip(settings.reader()?).map(|(client, reader)| app.wait(spoke_reader::plan(client, &reader)));
        let planned = survey.plan.iter().flatten().flat_map(|plan| &plan.streams);
        for layout in planned.filter_map(|stream| stream.layout.as_ref()) {
            // A query may use a column that only the stream's past has given it.
            survey.layouts.entry(layout.stream.clone()).or_insert_with(|| layout.clone()).evolve(layout);
        }
        for (name, model) in settings.models()? {
            let layout = model::layout(&name, &model, &settings.base_dir);
            survey.layouts.extend(layout.iter().map(|layout| (name.clone(), layout.clone())));
            survey.models.insert(name, layout);
        }
        let queries = settings.queries()?;
        for (name, report) in spoke_processor::check(&queries, &Vec::from_iter(survey.layouts.values().cloned())) {
            survey.layouts.extend(report.iter().map(|report| (name.clone(), report.layout.clone())));
            let report = report.map_err(|error| error.into_error(&queries[&name].sql));
            survey.queries.insert(name, report);
        }
        Ok(survey)
    }

    /// Why the columns of a model or query are not known.
    pub fn failure(&self, stream: &str) -> Option<&Error> {
        let model = self.models.get(stream).and_then(|layout| layout.as_ref().err());
        model.or_else(|| self.queries.get(stream)?.as_ref().err())
    }
}
