mod both;
mod embedded;
