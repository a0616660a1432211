mod both;
mod embedded;
mod kafka;
