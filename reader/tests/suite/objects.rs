//! Objects, links and history, against the simulator. Case numbers are those of the field cases.

mod calls;
mod changes;
mod convergence;
mod links;
mod loading;
mod recovery;
mod replica;
mod rig;
mod shapes;
