mod arbitrary;
mod codecs;
mod raw;
mod schemas;
mod values;
